# A run on Kubernetes, with KubeRay 1.7 or later. Put your image's name in, then:
#   kubectl apply -f cluster/kuberay-job.yaml
# If the head is lost, KubeRay starts a new cluster, and the run resumes from the volume. It does not once its status
# checks have failed for 300 s, so give the operator RAYJOB_STATUS_CHECK_TIMEOUT_SECONDS=1800 in its environment.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: distrl-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distrl
spec:
  entrypoint: >-
    distrl train dribbling-ddpg ray.address=auto ray.wait_seconds=600 collect.workers=8 replay.shards=2
    --out /runs/dribbling --resume-if-exists
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token  # KubeRay makes the secret and hands it to every pod.
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # The head's cores are for the driver and the learner.
      template:
        spec:
          tolerations:  # By default, a pod is evicted from a dead node only after those 300 s.
            - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
            - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
          securityContext:
            fsGroup: 1000
          containers:
            - name: head
              image: &image registry.example.com/distrl:0.1.0
              resources:
                limits:
                  cpu: "4"
                  memory: 8Gi
                  # nvidia.com/gpu: "1"
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim:
                claimName: distrl-runs
    workerGroupSpecs:
      - groupName: simulators
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                resources:
                  limits:
                    cpu: "4"
                    memory: 8Gi
