apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata: {name: pod-rules}
policies: [policies.yaml]
resources: [pods.yaml]
results:
  - {policy: own-namespaces, rule: own-namespaces, kind: Pod, resources: [careful], result: pass}
  - {policy: no-node-paths, rule: no-node-paths, kind: Pod, resources: [careful], result: pass}
  - {policy: no-node-ports, rule: no-node-ports, kind: Pod, resources: [careful], result: pass}
  - {policy: unprivileged, rule: unprivileged, kind: Pod, resources: [careful], result: pass}
  - {policy: no-windows-host, rule: no-windows-host, kind: Pod, resources: [careful], result: pass}
  - {policy: masked-proc, rule: masked-proc, kind: Pod, resources: [careful], result: pass}
  - {policy: selinux-type, rule: selinux-type, kind: Pod, resources: [careful], result: pass}
  - {policy: selinux-identity, rule: selinux-identity, kind: Pod, resources: [careful], result: pass}
  - {policy: apparmor, rule: apparmor, kind: Pod, resources: [careful], result: pass}
  - {policy: safe-sysctls, rule: safe-sysctls, kind: Pod, resources: [careful], result: pass}
  - {policy: no-escalation, rule: no-escalation, kind: Pod, resources: [careful], result: pass}
  - {policy: no-root-id, rule: no-root-id, kind: Pod, resources: [careful], result: pass}
  - {policy: non-root, rule: non-root, kind: Pod, resources: [careful], result: pass}
  - {policy: seccomp, rule: seccomp, kind: Pod, resources: [careful], result: pass}
  - {policy: drop-all, rule: drop-all, kind: Pod, resources: [careful], result: pass}
  - {policy: few-capabilities, rule: few-capabilities, kind: Pod, resources: [careful], result: pass}
  - {policy: plain-volumes, rule: plain-volumes, kind: Pod, resources: [careful], result: pass}
  - {policy: own-namespaces, rule: own-namespaces, kind: Pod, resources: [reckless], result: fail}
  - {policy: no-node-paths, rule: no-node-paths, kind: Pod, resources: [reckless], result: fail}
  - {policy: no-node-ports, rule: no-node-ports, kind: Pod, resources: [reckless], result: fail}
  - {policy: unprivileged, rule: unprivileged, kind: Pod, resources: [reckless], result: fail}
  - {policy: no-windows-host, rule: no-windows-host, kind: Pod, resources: [reckless], result: fail}
  - {policy: masked-proc, rule: masked-proc, kind: Pod, resources: [reckless], result: fail}
  - {policy: selinux-type, rule: selinux-type, kind: Pod, resources: [reckless], result: fail}
  - {policy: selinux-identity, rule: selinux-identity, kind: Pod, resources: [reckless], result: fail}
  - {policy: apparmor, rule: apparmor, kind: Pod, resources: [reckless], result: fail}
  - {policy: safe-sysctls, rule: safe-sysctls, kind: Pod, resources: [reckless], result: fail}
  - {policy: no-escalation, rule: no-escalation, kind: Pod, resources: [reckless], result: fail}
  - {policy: no-root-id, rule: no-root-id, kind: Pod, resources: [reckless], result: fail}
  - {policy: non-root, rule: non-root, kind: Pod, resources: [reckless], result: fail}
  - {policy: seccomp, rule: seccomp, kind: Pod, resources: [reckless], result: fail}
  - {policy: drop-all, rule: drop-all, kind: Pod, resources: [reckless], result: fail}
  - {policy: few-capabilities, rule: few-capabilities, kind: Pod, resources: [reckless], result: fail}
  - {policy: plain-volumes, rule: plain-volumes, kind: Pod, resources: [reckless], result: fail}
