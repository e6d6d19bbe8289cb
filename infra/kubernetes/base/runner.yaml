apiVersion: apps/v1
kind: Deployment
metadata:
  name: dueline-runner
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: runner}
  template:
    metadata:
      labels: {app.kubernetes.io/component: runner}
    spec:
      terminationGracePeriodSeconds: 600  # longer than your longest activity
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: runner}
      containers:
        - name: dueline
          args: [runner, "quickstart:app"]
          workingDir: /app/examples
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dueline-runner
spec:
  maxUnavailable: 1
  # While a server is down no pod is ready, and that must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: runner}
