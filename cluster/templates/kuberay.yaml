# Replace the image, the data's volume claim and the storage URI. See docs/clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: erf-sweep
spec:
  entrypoint: >-
    orchestrator sweep erf_schedule --data /data/my-set --address auto
    --storage s3://my-bucket/erf-sweep
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "15"
  backoffLimit: 2  # after a failure, a new cluster resumes the sweep from its storage
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0  # must match the image
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the head runs the driver, and no trials
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: my-registry/orchestrator:latest
              envFrom:
                - secretRef:
                    name: sweep-storage
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: data, mountPath: /data, readOnly: true}
          volumes:
            - name: data
              persistentVolumeClaim:
                claimName: my-data
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: my-registry/orchestrator:latest
                envFrom:
                  - secretRef:
                      name: sweep-storage
                resources:
                  requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
