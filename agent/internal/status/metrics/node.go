package metrics

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

// tick is the unit of /proc/stat on every architecture that Go supports.
const tick = time.Second / 100

func sampleNode() (s sample, err error) {
	var user, nice, system, idle, waiting, irq, softIRQ, total, available int64
	err = errors.Join(
		scanProc("stat", "cpu ", &user, &nice, &system, &idle, &waiting, &irq, &softIRQ),
		scanProc("meminfo", "MemTotal:", &total), scanProc("meminfo", "MemAvailable:", &available))
	s.CPU, s.Memory, s.at = time.Duration(user+nice+system+irq+softIRQ)*tick, (total-available)<<10, time.Now()
	return s, err
}

// scanProc reads the numbers that follow key in a file of /proc.
func scanProc(file, key string, into ...any) error {
	text, err := os.ReadFile("/proc/" + file)
	if err == nil {
		_, rest, _ := strings.Cut(string(text), key)
		_, err = fmt.Sscan(rest, into...)
	}
	if err != nil {
		return fmt.Errorf("read %q in /proc/%s: %w", key, file, err)
	}
	return nil
}
