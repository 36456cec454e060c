# A sweep on a Ray cluster that KubeRay makes for it, grows from no workers, and removes at the end.
#   kubectl apply -f rayjob.yaml
# To resume: kubectl delete rayjob sweep, and apply again. The results stay on the volume.
#
# Needs KubeRay 1.6 or later. Put in your own image (three places), with the project in /project, its libraries,
# and ray-sweeps. `rayVersion` is the image's. Workers need no volume: files travel through Ray.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sweep-results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
spec:
  entrypoint: python -m sweeps.launch /project/grid.yaml --out /results/grid --wait-for-nodes 15m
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
          securityContext:
            fsGroup: 100  # the group of the image's user, who must be able to write to the volume
          containers:
            - name: ray-head
              image: registry.example.com/my-project:1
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
              persistentVolumeClaim:
                claimName: sweep-results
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
