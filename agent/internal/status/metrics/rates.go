package metrics

import (
	"maps"
	"sync"
	"time"
)

// rateMemory is how long a reading is kept to compute the next one's rate from.
const rateMemory = 10 * time.Minute

// rates turns CPU time into a rate, with no sampling between requests.
type rates struct {
	mu   sync.Mutex
	last map[string]lastRate
}

type lastRate struct {
	cpu   time.Duration
	at    time.Time
	cores float64
}

// cores is the average since the last reading under that key, or for the first one since its subject began.
func (r *rates) cores(key string, now reading) float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	before, known := r.last[key]
	if !known || now.CPU < before.cpu {
		before = lastRate{at: now.began}
	} else if now.at.Sub(before.at) < window { // too short to mean much
		return before.cores
	}
	cores := float64(now.CPU-before.cpu) / float64(max(window, now.at.Sub(before.at)))
	if r.last == nil {
		r.last = map[string]lastRate{}
	}
	r.last[key] = lastRate{now.CPU, now.at, cores}
	return cores
}

func (r *rates) forgetOld() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.last, func(_ string, last lastRate) bool { return time.Since(last.at) > rateMemory })
}
