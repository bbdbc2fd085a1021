# Only a cache: it evicts and saves nothing.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  selector:
    matchLabels: { app: redis }
  template:
    metadata:
      labels: { app: redis }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redis
          image: redis:7.4.2-alpine
          command: [redis-server, --maxmemory, 8gb, --maxmemory-policy, allkeys-lru, --save, ""]
          livenessProbe:
            tcpSocket: { port: 6379 }
          readinessProbe:
            exec: { command: [redis-cli, ping] }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 500m, memory: 10Gi }
            limits: { memory: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: { app: redis }
  ports:
    - port: 6379
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis
spec:
  podSelector:
    matchLabels: { app: redis }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: extractor }
