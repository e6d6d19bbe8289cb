# Scales the runners on the depth of their queue. It needs KEDA 2 in the cluster.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [runner-scaling.yaml]
patches:
  # Else each apply would undo the scaling.
  - target: {kind: Deployment, name: dueline-runner}
    patch: |
      - {op: remove, path: /spec/replicas}
