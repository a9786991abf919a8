// Package vm tests podherd as a service: in a Debian virtual machine, under real systemd and
// cgroup v2, through power-offs and power cuts. Run it with `make test-vm`.
//
// A test begins with node(t), which returns a machine where the package is installed, the service
// runs and there are no pods. Booting is slow, so tests take turns on one machine; each must undo
// what it changes, except for pods, which are removed before the check for leaks. After a
// failure the next test gets a new machine. The machine has no network device: commands go through
// QEMU's guest agent, and files through a read-only disk at /payload.
//
// joined_test.go is the exception: its machine runs inside a test node, beside a control plane, and can reach only that.
// small_test.go has a machine of its own too. It is a measurement, which only `make bench-small` runs.
//
// Read service_test.go first. image.sh is the machine's recipe, and pods_test.go builds the pods.
package vm
