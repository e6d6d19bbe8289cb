apiVersion: batch/v1
kind: Job
metadata:
  name: dueline-migrate
spec:
  # A Job cannot be changed, so it must be gone before the next version is applied.
  ttlSecondsAfterFinished: 300
  backoffLimit: 3
  template:
    metadata:
      labels: {app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: Never
      containers:
        - name: dueline
          args: [migrate, --wait, 5m]
          env:
            - name: DUELINE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: dueline, key: database-url}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
