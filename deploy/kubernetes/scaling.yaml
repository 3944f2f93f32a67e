# KEDA runs a worker for each lagThreshold records that are not yet committed. Offsets are committed once a second, so
# a threshold must be above a second of one worker's records. Workers leave slowly, since each change pauses the group.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: squadsense-formations
spec:
  scaleTargetRef: {name: squadsense-formations}
  minReplicaCount: 1 # labels would be late while a first worker started
  maxReplicaCount: 6
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: kafka
      metadata:
        bootstrapServersFromEnv: SQUADSENSE_KAFKA
        consumerGroup: squadsense.formations
        topic: squadsense.ticks
        offsetResetPolicy: earliest
        lagThreshold: "2000"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: squadsense-styles
spec:
  scaleTargetRef: {name: squadsense-styles}
  minReplicaCount: 1 # an idle worker still clears its matches' alerts
  maxReplicaCount: 6
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: kafka
      metadata:
        bootstrapServersFromEnv: SQUADSENSE_KAFKA
        consumerGroup: squadsense.styles
        topic: squadsense.matches
        offsetResetPolicy: earliest
        lagThreshold: "5000"
