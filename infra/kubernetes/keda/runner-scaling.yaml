apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: dueline-broker
spec:
  secretTargetRef:
    - {parameter: host, name: dueline, key: amqp-url}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: dueline-runner
spec:
  scaleTargetRef: {name: dueline-runner}
  minReplicaCount: 2  # not 0: a run would wait for a pod to start
  maxReplicaCount: 20
  triggers:
    # One for each queue that these runners take.
    - type: rabbitmq
      authenticationRef: {name: dueline-broker}
      metadata:
        protocol: amqp
        queueName: dueline.work.default  # NAMESPACE.work.QUEUE
        mode: QueueLength
        value: "16"  # waiting messages for each runner: about its --threads
