# One job on an ephemeral cluster. Needs the KubeRay operator; set the image.
#
#   kubectl apply -f deploy/kuberay/storage.yaml -f deploy/kuberay/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: skerry-job
spec:
  entrypoint: skerry run /opt/skerry/configs/quickstart.toml --address auto --out /results/demo
  backoffLimit: 3 # Each retry resumes from the checkpoint in /results.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # The operator generates the token and stores it in a Secret.
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0" # The head reserves its CPUs for the coordinator.
      template:
        spec:
          securityContext:
            runAsNonRoot: true
            fsGroup: 1000
          containers:
            - name: head
              image: registry.example.com/skerry:0.3.0
              resources:
                requests: { cpu: "2", memory: 8Gi }
                limits: { cpu: "2", memory: 8Gi }
              volumeMounts:
                - name: results
                  mountPath: /results
          volumes:
            - name: results
              persistentVolumeClaim:
                claimName: skerry-results
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext:
              runAsNonRoot: true
            containers:
              - name: worker
                image: registry.example.com/skerry:0.3.0
                resources:
                  requests: { cpu: "4", memory: 8Gi }
                  limits: { cpu: "4", memory: 8Gi }
