# Headless, so that the proxy sees every drafter that is ready.
apiVersion: v1
kind: Service
metadata:
  name: drafter
spec:
  clusterIP: None
  selector: {app: drafter}
  ports:
    - {name: grpc, port: 50051}
    - {name: http, port: 8000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drafter
spec:
  replicas: 2
  progressDeadlineSeconds: 46800
  selector:
    matchLabels: {app: drafter}
  template:
    metadata:
      labels: {app: drafter}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set TREESPEC_* variables for the Service of that name.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 80
      containers:
        - name: drafter
          image: treespec
          command: [treespec-drafter]
          envFrom:
            - configMapRef: {name: options}
          env:
            - {name: TREESPEC_LISTEN, value: "0.0.0.0:50051"}
            - {name: TREESPEC_HTTP, value: "0.0.0.0:8000"}
            - {name: TREESPEC_VERIFIER, value: "verifier:50052"}
            # Pods start in any order, so it waits as long as a verifier may load.
            - {name: TREESPEC_VERIFIER_WAIT, value: "43200"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9090}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          startupProbe:
            grpc: {port: 50051}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 8640
          readinessProbe:
            grpc: {port: 50051}
            timeoutSeconds: 30
          # Not gRPC's health: a drafter without verifiers is NOT_SERVING, and a restart would not bring one.
          livenessProbe:
            tcpSocket: {port: grpc}
          lifecycle:
            # It serves on until DNS caches, which may last 30 s, have stopped sending the proxy here.
            preStop:
              exec: {command: [sleep, "35"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
