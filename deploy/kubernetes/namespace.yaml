apiVersion: v1
kind: Namespace
metadata:
  name: spkstream
  labels: {pod-security.kubernetes.io/enforce: restricted}
