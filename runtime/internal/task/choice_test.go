package task

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestChoiceOfAShim(t *testing.T) {
	usual := Sharing{UnsharedPods: 8, PodsPerShim: 16, Filling: 2}
	off := Sharing{UnsharedPods: 8, PodsPerShim: 1}
	pod := applicant{id: "new", mayShare: true}
	open := func(name string, pods, creating int) candidate {
		return candidate{name: name, state: shimOpen, pods: pods, creating: creating}
	}
	starting := candidate{name: "s", state: shimStarting, pods: 1, creating: 1}
	mine := candidate{name: "mine", state: shimOpen, pods: 16, hasPod: true}
	for _, c := range []struct {
		what     string
		rules    Sharing
		who      applicant
		unshared int
		shims    []candidate
		want     verdict
		name     string
	}{
		{"the eighth pod", usual, pod, 7, []candidate{open("a", 1, 0)}, useOwnShim, ""},
		{"the ninth pod", usual, pod, 8, nil, startShim, "new"},
		{"the last place", usual, pod, 8, []candidate{open("a", 2, 0), open("b", 15, 0)}, joinShim, "b"},
		{"all are full", usual, pod, 8, []candidate{open("a", 16, 0)}, startShim, "new"},
		{"a critical pod", usual, applicant{id: "new"}, 8, []candidate{open("a", 1, 0)}, useOwnShim, ""},
		{"sharing is off", off, pod, 8, []candidate{open("a", 1, 0)}, useOwnShim, ""},
		{"the zero value", Sharing{}, pod, 8, nil, useOwnShim, ""},
		{"a pod keeps its own", usual, applicant{id: "new", mayShare: true, unshared: true}, 8, []candidate{open("a", 1, 0)}, useOwnShim, ""},
		{"a pod keeps a full shared one", usual, pod, 0, []candidate{open("a", 1, 0), mine}, stayInShim, "mine"},
		{"even once sharing is off", off, applicant{id: "new"}, 0, []candidate{mine}, stayInShim, "mine"},
		{"but not for another runtime", usual, applicant{id: "new", mayShare: true, program: "crun"}, 8, []candidate{mine, open("a", 1, 0)}, startShim, "new"},
		{"one is ending", usual, pod, 8, []candidate{{name: "a", pods: 1, hasPod: true}}, startShim, "new"},
		{"one is silent", usual, pod, 8, []candidate{{name: "a", state: shimOpen, pods: 1, silent: true}}, startShim, "new"},
		{"one is busy", usual, pod, 8, []candidate{open("a", 3, 1)}, startShim, "new"},
		{"all are busy", usual, pod, 8, []candidate{open("a", 9, 2), open("b", 3, 1)}, joinShim, "b"},
		{"one is starting", usual, pod, 8, []candidate{starting, open("a", 3, 2)}, joinShim, "a"},
		{"all are starting", usual, pod, 8, []candidate{starting, starting}, awaitShim, ""},
		{"an earlier try's runs", usual, pod, 0, []candidate{open("new", 2, 0)}, stayInShim, "new"},
		{"an earlier try's has filled up", usual, pod, 0, []candidate{open("new", 16, 0), open("a", 3, 1)}, joinShim, "a"},
		{"and so have the others", usual, pod, 8, []candidate{open("new", 16, 0), open("a", 16, 0)}, noRoom, ""},
		{"an earlier try's has died", usual, pod, 0, []candidate{{name: "new", pods: 2}}, nameTaken, ""},
	} {
		if got, name := c.rules.choose(c.who, c.unshared, c.shims); got != c.want || name != c.name {
			t.Errorf("%s: got verdict %d and %q, want %d and %q", c.what, got, name, c.want, c.name)
		}
	}
}

func placePod(t *testing.T, table *shimTable, rules Sharing, uid string) (id string, chosen verdict) {
	t.Helper()
	id = ID(uid, "web", 0)
	chosen, err := table.place(t.Context(), rules, applicant{id: id, mayShare: true})
	if err != nil {
		t.Error(err)
	}
	return id, chosen
}

func hold(table *shimTable, id string) {
	table.update(id, func(s *sharedShim) { s.tasks[id] = taskHeld })
}

func TestAHundredPodsAtOnceFillFewShims(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table shimTable
		for i := range 100 {
			go func() {
				id, _ := placePod(t, &table, Sharing{UnsharedPods: 8, PodsPerShim: 16, Filling: 2}, fmt.Sprint(i))
				time.Sleep(50 * time.Millisecond)
				hold(&table, id)
			}()
		}
		time.Sleep(time.Second)
		synctest.Wait()
		var sizes []int
		for _, shim := range table.shims {
			sizes = append(sizes, len(shim.pods()))
		}
		if len(table.unshared) != 8 || len(table.byID) != 92 || len(sizes) > 7 || slices.Max(sizes) != 16 {
			t.Errorf("%d pods have a shim of their own, and the others share in groups of %v", len(table.unshared), sizes)
		}
	})
}

func TestAShimsEndAndAJoiningPodTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table shimTable
		rules := Sharing{PodsPerShim: 16}
		began := time.Now()
		placePod(t, &table, rules, "hung")
		first, chosen := placePod(t, &table, rules, "first")
		if chosen != startShim || time.Since(began) != shimTimeout {
			t.Fatalf("behind a shim that never starts: verdict %d after %v", chosen, time.Since(began))
		}
		hold(&table, first)

		second, _ := placePod(t, &table, rules, "second")
		deleted := make(chan error, 1)
		go func() { deleted <- table.beginDelete(t.Context(), first) }()
		time.Sleep(time.Minute)
		if len(deleted) > 0 {
			t.Fatal("the last task is deleted while a pod joins")
		}
		if _, chosen := placePod(t, &table, rules, "third"); chosen != startShim {
			t.Errorf("beside a shim that is about to end: verdict %d", chosen)
		}
		hold(&table, second)
		if err := <-deleted; err != nil {
			t.Fatal(err)
		}
		if early, last := table.remove(first), table.remove(second); early != "" || last != first {
			t.Errorf("emptied %q, then %q", early, last)
		}
	})
}

func TestAPodThatMayNoLongerShareLeavesWithItsNextContainer(t *testing.T) {
	tasks := &Tasks{Config: Config{Sharing: Sharing{PodsPerShim: 16}}}
	shareOne(t, &tasks.table, "resized", "unchanged")
	for uid, want := range map[string]verdict{"resized": useOwnShim, "unchanged": stayInShim} {
		a := tasks.applicantFor(ID(uid, "web", 1), ContainerSpec{MayShare: func() bool { return uid != "resized" }})
		if got, err := tasks.table.place(t.Context(), tasks.Sharing, a); got != want {
			t.Errorf("%s: got verdict %d and %v, want %d", uid, got, err, want)
		}
	}
}

func TestOnlyRuncAndCrunShare(t *testing.T) {
	for handler, want := range map[Handler]bool{
		{}: true, {Program: "/usr/bin/crun"}: true, {Program: "/usr/bin/runsc-container-runtime"}: false, {Shim: "io.containerd.kata.v2"}: false,
	} {
		if handler.IsKnown() != want {
			t.Errorf("%+v: want %v", handler, want)
		}
	}
}
