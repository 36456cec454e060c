# A sweep on a Ray cluster that KubeRay makes for it, grows from no workers, and removes at the end.
#   kubectl apply -f rayjob.yaml
# To resume: kubectl delete rayjob sweep, and apply again. The results stay in the bucket.
#
# Needs KubeRay 1.6 or later. Put in your own image (three places), with the project in /project, its libraries,
# and ray-sweeps. `rayVersion` is the image's. Put in your bucket too, and its keys as the secret `bucket-keys`.
# Workers need neither: files travel through Ray.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
spec:
  # The first time there is nothing to fetch. If a fetch fails later, the launch refuses to overwrite the mirror.
  entrypoint: >-
    sh -c 'sweeps fetch s3://my-bucket/grid /results/grid;
    exec sweeps launch /project/grid.yaml --out /results/grid --mirror s3://my-bucket/grid --wait-for-nodes 15m'
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: ray-job-submitter
          image: registry.example.com/my-project:1
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 60
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the head runs the launcher, and no stage
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: ray-head
              image: registry.example.com/my-project:1
              envFrom:
                - secretRef: {name: bucket-keys}  # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
              env:
                # `ray job stop` otherwise leaves the stages 3 s to save.
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "30"}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
          volumes:
            - name: results
              emptyDir: {}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8  # what a sweep may cost at most; `max_parallel` in the spec can ask for less
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            terminationGracePeriodSeconds: 60  # an evicted pod's Ray drains for 30 s, in which stages save
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: registry.example.com/my-project:1
                resources:
                  requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
