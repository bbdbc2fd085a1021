# One extractor per GPU; a job uses them all. They keep nothing, so `replicas` may change at any time.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: extractor
spec:
  replicas: 1
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } # There may be no spare GPU.
  selector:
    matchLabels: { app: extractor }
  template:
    metadata:
      labels: { app: extractor }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      terminationGracePeriodSeconds: 130 # Open requests get 120 s to finish.
      containers:
        - name: extractor
          image: howdeep
          command: [howdeep, serve, extractor, --host, 0.0.0.0, --port, "8000"]
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe: # Only a new process can use a GPU again after it has failed.
            httpGet: { path: /ready, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /ready, port: http }
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          env:
            - name: HOWDEEP_API_KEY
              valueFrom:
                secretKeyRef: { name: howdeep, key: api-key }
            - { name: HOWDEEP_DEVICE, value: cuda }
            - { name: HOWDEEP_REDIS_URL, value: "redis://redis:6379" }
          resources:
            requests: { cpu: "8", memory: 8Gi } # Decoding takes a core for each 700 images/s.
            limits: { memory: 16Gi, nvidia.com/gpu: 1 }
          volumeMounts:
            - { name: downloads, mountPath: /data }
            # Your own models, so that every extractor has them.
            - { name: shared, mountPath: /data/models, subPath: models }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      volumes:
        - name: downloads
          emptyDir: {}
        - name: shared
          persistentVolumeClaim: { claimName: shared }
---
apiVersion: v1
kind: Service
metadata:
  name: extractor
spec:
  selector: { app: extractor }
  ports:
    - port: 8000
