package sandbox

import "runtime"

// onOwnThread lets do change its namespaces, which belong to a thread. That is never unlocked, so it ends with the call.
func onOwnThread(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- do()
	}()
	return <-done
}
