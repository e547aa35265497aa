apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway, namespace: spkstream}
spec:
  # A gateway that stops ends its calls after `drain_seconds`, so gateways are scaled by hand.
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: gateway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than `drain_seconds`.
      terminationGracePeriodSeconds: 360
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: gateway}
      containers:
        - name: gateway
          image: spkstream:0.1.0
          args:
            - gateway
            - --config=/keys/spkstream.toml
            - --http=0.0.0.0:8570
            - --bus=tcp://0.0.0.0:8571
            - --audiosocket=0.0.0.0:8572
            - --worker-bus=tcp://0.0.0.0:8575
            - --peer=gateways:8575
            # The network policies say who may connect, and the kubelet's probes come from the node.
            - --allow=0.0.0.0/0
          envFrom:
            - secretRef: {name: database}
          ports:
            - {name: http, containerPort: 8570}
            - {name: bus, containerPort: 8571}
            - {name: audiosocket, containerPort: 8572}
            - {name: worker-bus, containerPort: 8575}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            # No CPU limit: throttling would delay live calls.
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: temporary, mountPath: /tmp}
            - {name: home, mountPath: /var/lib/spkstream}
      volumes:
        - name: keys
          secret:
            secretName: keys
            defaultMode: 0440
            items:
              - {key: spkstream.toml, path: spkstream.toml}
              - {key: store.key, path: store.key}
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
              - {key: gateway.key, path: gateway.key}
              - {key: gateway.key_secret, path: gateway.key_secret}
              - {key: client.key, path: clients/client.key}
              - {key: worker.key, path: workers/worker.key}
        - name: temporary
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
        - name: home
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: gateway, namespace: spkstream}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: gateway}
---
apiVersion: v1
kind: Service
metadata: {name: spkstream, namespace: spkstream}
spec:
  selector: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: gateway}
  ports:
    - {name: https, port: 8570, targetPort: http}
    - {name: bus, port: 8571, targetPort: bus}
    - {name: audiosocket, port: 8572, targetPort: audiosocket}
---
# A name for every gateway, ready or not: one is ready only once workers have found it.
apiVersion: v1
kind: Service
metadata: {name: gateways, namespace: spkstream}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: gateway}
  ports:
    - {name: worker-bus, port: 8575, targetPort: worker-bus}
