// Command recorder is the process in every container of the differential test. It
// follows a script.Script, and adds what happens to it to the pod's trace.
//
//	recorder run JSON   be the container's main process
//	recorder ask URL    be an exec probe or hook: pass the question to the main process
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

	"podherd/test/differential/internal/script"
)

const (
	traceFile = "/trace/trace"
	// actionTime is how long a hook, a run that exits by itself, or a stop takes, so that an agent that does not wait is seen not to.
	actionTime = 300 * time.Millisecond
)

type recorder struct {
	script.Script
	number int
	run    script.Run

	mu        sync.Mutex
	hooked    bool   // postStart has ended
	startedUp bool   // the startup probe has passed
	liveness  string // the answers to come, each + or -; the last one repeats
	tcpProbes map[script.Probe]func() error
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: recorder run JSON | recorder ask URL")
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

	a := &recorder{tcpProbes: map[script.Probe]func() error{}}
	must(json.Unmarshal([]byte(os.Args[2]), &a.Script))
	for marked(fmt.Sprint(a.Name, " ", a.number), script.Start) {
		a.number++
	}
	if a.number < len(a.Runs) { // a run beyond the plan just stays, for the comparison to find
		a.run = a.Runs[a.number]
	}
	must(os.WriteFile("/dev/termination-log", fmt.Append(nil, "run ", a.number), 0o644))
	a.serve()
	if a.run.ExitsByItself {
		go a.exit()
	}
	for range terms {
		a.mark(script.Term)
		if a.run.IgnoresTerm {
			time.AfterFunc(a.run.Survives, func() { a.mark(script.Survives) })
			time.AfterFunc(a.run.Overstays, func() { a.mark(script.Overstays) })
		} else {
			go a.exit()
		}
	}
}

func (a *recorder) exit() {
	time.Sleep(actionTime)
	for _, name := range a.After {
		await(name, script.Start)
	}
	for _, run := range a.run.AfterPreStop {
		await(run, script.PreStopBegins)
	}
	a.mu.Lock() // nothing is marked after the exit
	a.mark(script.Exit)
	os.Exit(int(a.run.Code))
}

func (a *recorder) mark(words string) {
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
