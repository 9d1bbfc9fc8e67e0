# Process 1 of a node's own PID, mount and network namespaces: when it ends, the whole node does.
# It starts in the node's directory, with ADDRESS, GATEWAY, KUBELET, KUBE_PROXY and KUBECONFIG set.
set -eu

for dir in /run /var/lib /var/log /etc/kubernetes /usr/libexec/kubernetes; do
  [ ! -d "$dir" ] || mount -t tmpfs tmpfs "$dir"
done

# The machine's cgroups and kernel settings are read-only in here. crun refuses a hybrid hierarchy.
! mountpoint -q /sys/fs/cgroup/unified || umount /sys/fs/cgroup/unified
for dir in /sys/fs/cgroup /sys/fs/cgroup/*; do
  ! mountpoint -q "$dir" || mount -o remount,bind,ro "$dir"
done
for dir in /proc/sys/vm /proc/sys/kernel; do mount -o bind,ro "$dir" "$dir"; done
# The kubelet will not start unless it can set these, so it gets copies.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops; do
  cat "/proc/sys/$setting" >"/run/${setting#*/}"
  mount --bind "/run/${setting#*/}" "/proc/sys/$setting"
done
mount --make-rshared /
hostname node

echo "waiting for the uplink"
until ip link set uplink up 2>/dev/null; do sleep 0.1; done
ip link set lo up
ip address add "$ADDRESS/24" dev uplink
ip route add default via "$GATEWAY"

containerd --config containerd.toml &
until ctr --address containerd.sock version >/dev/null 2>&1; do sleep 0.1; done
echo "the runtime is up"
# The size of the connection table belongs to the whole machine.
"$KUBE_PROXY" --kubeconfig "$KUBECONFIG" --conntrack-max-per-core 0 --cluster-cidr 10.244.0.0/16 &
"$KUBELET" --kubeconfig "$KUBECONFIG" --config kubelet.json --node-ip "$ADDRESS"
