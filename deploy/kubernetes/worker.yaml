apiVersion: apps/v1
kind: Deployment
metadata: {name: worker, namespace: spkstream}
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: worker}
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
            matchLabels: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: worker}
      containers:
        - name: worker
          image: spkstream:0.1.0
          args:
            - worker
            - --config=/keys/spkstream.toml
            - --gateway=gateways:8575
            - --workers=1
            - --http=0.0.0.0:8576
            # The network policies say who may connect, and the kubelet's probes come from the node.
            - --allow=0.0.0.0/0
          envFrom:
            - secretRef: {name: database}
          ports:
            - {name: http, containerPort: 8576}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTP}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: HTTP}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: HTTP}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            # No CPU limit: throttling would delay live calls.
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 3Gi}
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
              - {key: gateway.key, path: gateway.key}
              - {key: worker.key_secret, path: worker.key_secret}
        - name: temporary
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
        - name: home
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: worker, namespace: spkstream}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: worker}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: worker, namespace: spkstream}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    # Below `max_load`, so that the others have room for a lost worker's calls.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 50}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
