# A run on Kubernetes, with KubeRay 1.5.1 or later, which authOptions needs. Set the image, then:
#   kubectl apply -f rayjob.yaml
# If the head is lost, KubeRay makes a new cluster, and resume=auto goes on from the volume.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: planfleet-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: planfleet-walker
spec:
  entrypoint: >-
    planfleet train task=walker-walk actors.count=4 learner.device=cuda
    run_dir=/runs/walker resume=auto ray.wait_seconds=900
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # It runs the driver and no role.
      template:
        spec:
          securityContext:
            fsGroup: 1000
          containers:
            - name: ray-head
              image: registry.example.com/planfleet:latest
              env:
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}  # Or it would see its node's GPUs.
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim:
                claimName: planfleet-runs
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: registry.example.com/planfleet:latest
                resources:
                  requests: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
