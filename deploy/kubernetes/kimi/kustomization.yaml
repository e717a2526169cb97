# Kimi K2.6: one GPU for each drafter, and seven on one node for each verifier. It needs the Secret of docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: treespec
resources: [../base, models.yaml]
images:
  - {name: treespec, newName: treespec, newTag: cuda}
  - {name: treespec-proxy, newName: treespec, newTag: proxy}
replicas:
  - {name: verifier, count: 1}
  - {name: drafter, count: 1}
patches:
  - path: verifier.yaml
  - path: drafter.yaml

configMapGenerator:
  - name: options
    behavior: merge
    literals:
      - TREESPEC_MODEL=moonshotai/Kimi-K2.6
      - TREESPEC_DRAFTER=z-lab/Kimi-K2.6-DFlash
      - TREESPEC_SERVED_MODEL_NAME=moonshotai/Kimi-K2.6
      - TREESPEC_DEVICE=cuda
      - TREESPEC_THREADS=4
      - TREESPEC_TOKEN_FILE=/run/secrets/treespec/token
