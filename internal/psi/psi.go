// Package psi reads the kernel's pressure stall information, which the machine and each cgroup v2 have in one format.
package psi

import (
	"strconv"
	"strings"
	"time"
)

// Stall is how long tasks have waited for a resource.
type Stall struct {
	Resource string // cpu, memory or io
	// Full says that all tasks waited at once, and not just some.
	Full  bool
	Total time.Duration
}

// Read takes a function that returns a resource's file, or "" where the kernel keeps none.
func Read(file func(resource string) string) (stalls []Stall) {
	for _, resource := range []string{"cpu", "memory", "io"} {
		for line := range strings.Lines(file(resource)) { // some avg10=0.00 avg60=0.00 avg300=0.00 total=1500
			_, total, _ := strings.Cut(line, " total=")
			if micros, err := strconv.ParseInt(strings.TrimSpace(total), 10, 64); err == nil {
				stalls = append(stalls, Stall{resource, strings.HasPrefix(line, "full "), time.Duration(micros) * time.Microsecond})
			}
		}
	}
	return stalls
}
