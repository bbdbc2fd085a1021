# Each worker runs one job at a time, and takes over the job of a worker that has gone.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: analysis
spec:
  replicas: 2
  selector:
    matchLabels: { app: analysis }
  template:
    metadata:
      labels: { app: analysis }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      terminationGracePeriodSeconds: 130 # Open requests get 120 s to finish.
      initContainers:
        # Most storage drivers do not apply fsGroup to a ReadWriteMany volume, which then is root's.
        - name: own-the-share
          image: howdeep
          workingDir: /data
          command:
            - sh
            - -c
            - mkdir -p models && chown 10001:10001 . models || echo "The share keeps its owner."
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL], add: [CHOWN, DAC_OVERRIDE] }
          volumeMounts:
            - { name: shared, mountPath: /data }
      containers:
        - name: analysis
          image: howdeep
          command: [howdeep, serve, analysis, --host, 0.0.0.0, --port, "8001"]
          ports:
            - { name: http, containerPort: 8001 }
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            # Not /ready: a full disk fails it on all workers, and then nobody could delete a job.
            httpGet: { path: /health, port: http }
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          env:
            - name: HOWDEEP_API_KEY
              valueFrom:
                secretKeyRef: { name: howdeep, key: api-key }
            - { name: HOWDEEP_EXTRACTOR_URL, value: "http://extractor:8000" }
            - { name: HOWDEEP_DATABASE_URL, value: "postgresql://howdeep@postgres:5432/howdeep" }
            - name: PGPASSWORD # Outside the URL, so that it may hold any character.
              valueFrom:
                secretKeyRef: { name: howdeep, key: postgres-password }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { memory: 12Gi }
          volumeMounts:
            - { name: shared, mountPath: /data }
      volumes:
        - name: shared
          persistentVolumeClaim: { claimName: shared }
---
apiVersion: v1
kind: Service
metadata:
  name: analysis
spec:
  selector: { app: analysis }
  ports:
    - port: 8001
---
# Uploads, finished layers, results and your own models.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 200Gi }
