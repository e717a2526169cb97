# What ../demo and ../kimi share. They name the images and the model.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, verifier.yaml, drafter.yaml, proxy.yaml]

# For both services. Its name gets a hash of its contents, so a change replaces their pods.
configMapGenerator:
  - name: options
    literals:
      - TREESPEC_DRAIN_SECONDS=30
      - TREESPEC_METRICS=0.0.0.0:9090
