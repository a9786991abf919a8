// Command actor is the process in every container of the differential test. It
// plays a role.Role, and adds what happens to it to the pod's trace.
//
//	actor play JSON    be the container's main process
//	actor ask URL      be an exec probe or hook: pass the question to the main process
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path"
	"strings"
	"sync"
	"syscall"
	"time"

	"podherd/test/differential/internal/role"
)

const (
	traceFile = "/trace/trace"
	// dwell is how long a hook, a brief run or a polite stop takes, so that an agent that does not wait is seen not to.
	dwell = 300 * time.Millisecond
)

type actor struct {
	role.Role
	number int
	run    role.Run

	mu        sync.Mutex
	hooked    bool   // postStart has ended
	startedUp bool   // the startup probe has passed
	liveness  string // the answers to come, each + or -; the last one repeats
	doors     map[role.Probe]func() error
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: actor play JSON | actor ask URL")
	}
	if os.Args[1] == "ask" {
		if ask(os.Args[2]) != http.StatusOK {
			os.Exit(1)
		}
		return
	}
	terms := make(chan os.Signal, 4)
	signal.Notify(terms, syscall.SIGTERM)

	// The lock tells the test that this process lives.
	folder, err := syscall.Open(path.Dir(traceFile), syscall.O_RDONLY, 0)
	must(err)
	must(syscall.Flock(folder, syscall.LOCK_SH))

	a := &actor{doors: map[role.Probe]func() error{}}
	must(json.Unmarshal([]byte(os.Args[2]), &a.Role))
	for marked(fmt.Sprint(a.Name, " ", a.number), role.Start) {
		a.number++
	}
	if a.number < len(a.Runs) { // a run beyond the plan just stays, for the comparison to find
		a.run = a.Runs[a.number]
	}
	must(os.WriteFile("/dev/termination-log", fmt.Append(nil, "run ", a.number), 0o644))
	a.serve()
	if a.run.Brief {
		go a.exit()
	}
	for range terms {
		a.mark(role.Term)
		if a.run.Deaf {
			time.AfterFunc(a.run.Survives, func() { a.mark(role.Survives) })
			time.AfterFunc(a.run.Overstays, func() { a.mark(role.Overstays) })
		} else {
			go a.exit()
		}
	}
}

func (a *actor) exit() {
	time.Sleep(dwell)
	for _, name := range a.After {
		await(name, role.Start)
	}
	for _, run := range a.run.AfterPreStop {
		await(run, role.PreStopBegins)
	}
	a.mu.Lock() // nothing is marked after the exit
	a.mark(role.Exit)
	os.Exit(int(a.run.Code))
}

func (a *actor) mark(words string) {
	uptime, err := os.ReadFile("/proc/uptime")
	must(err)
	trace, err := os.OpenFile(traceFile, os.O_WRONLY|os.O_APPEND, 0)
	must(err)
	defer trace.Close()
	_, err = fmt.Fprintln(trace, strings.Fields(string(uptime))[0], a.Name, a.number, words)
	must(err)
}

// marked reports whether who, a container's name with or without a run's number, has marked words.
func marked(who, words string) bool {
	trace, err := os.ReadFile(traceFile)
	must(err)
	for line := range strings.Lines(string(trace)) {
		if _, text, _ := strings.Cut(line, " "); strings.HasPrefix(text, who+" ") && strings.HasSuffix(text, " "+words+"\n") {
			return true
		}
	}
	return false
}

// await gives up in the end, so that a wrong order is recorded instead of a hang.
func await(who, words string) {
	for end := time.Now().Add(15 * time.Second); !marked(who, words) && time.Now().Before(end); {
		time.Sleep(50 * time.Millisecond)
	}
}

// ask waits for a main process that has only just been launched.
func ask(url string) int {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for ; ; time.Sleep(50 * time.Millisecond) {
		response, err := client.Get(url)
		if err == nil {
			response.Body.Close()
			return response.StatusCode
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return http.StatusBadGateway
		}
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
