package task

import (
	"slices"
	"testing"
)

func TestEachWatchIsToldOfItsContainersFirstOOM(t *testing.T) {
	tasks := &Tasks{events: newEventCache()}
	var told []string
	watch := func(id, name string) (stop func()) {
		return tasks.OnFirstOOM(id, func() { told = append(told, name) })
	}
	stopEarlier := watch("web", "earlier")
	defer watch("web", "present")()
	stopEarlier()
	stopOther := watch("db", "other")
	tasks.events.addOOM("web")
	tasks.events.addOOM("web")
	defer watch("web", "late")()
	stopOther()
	if want := []string{"present", "late"}; !slices.Equal(told, want) || len(tasks.events.firstOOM) > 0 {
		t.Errorf("told %q, want %q; %d watches are left", told, want, len(tasks.events.firstOOM))
	}
}
