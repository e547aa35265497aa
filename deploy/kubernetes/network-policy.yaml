# Nothing gets in or out but what is listed. Add your webhooks' receivers, and a phone system outside the cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: all, namespace: spkstream}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: spkstream}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {spkstream/monitor: "true"}
      ports:
        - {port: http}
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: gateway}
      ports:
        - {port: 8575}
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    # PostgreSQL. Narrow this to its address.
    - ports:
        - {port: 5432}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: gateway, namespace: spkstream}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: spkstream, app.kubernetes.io/component: gateway}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: spkstream}
      ports:
        - {port: 8575}
    - from:
        - namespaceSelector:
            matchLabels: {spkstream/client: "true"}
      ports:
        - {port: 8570, endPort: 8572}
