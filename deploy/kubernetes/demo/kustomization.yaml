# The demo model on CPUs. Push the images of deploy/Dockerfile, name them below, and run `kubectl apply -k` on this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: treespec
resources: [../base]
images:
  - {name: treespec, newName: treespec, newTag: cpu}
  - {name: treespec-proxy, newName: treespec, newTag: proxy}

configMapGenerator:
  - name: options
    behavior: merge
    literals:
      - TREESPEC_MODEL=/usr/share/treespec/demo/target
      - TREESPEC_DRAFTER=/usr/share/treespec/demo/drafter
      - TREESPEC_SERVED_MODEL_NAME=demo
      # These pods have no limits, so `auto` would size them by the node.
      - TREESPEC_THREADS=1
      - TREESPEC_CACHE_TOKENS=16384
