apiVersion: v1
kind: Namespace
metadata:
  name: treespec
  labels:
    pod-security.kubernetes.io/enforce: restricted
