package cgroup

import "testing"

func TestWiderLowersNoLimit(t *testing.T) {
	for file, want := range map[string]int64{
		"1000\n": 2000, "3000\n": 3000, "3000 100000\n": 3000, "max 100000\n": 0, "max\n": 0, "-1\n": 0, "9223372036854771712\n": 0, "": 0,
	} {
		if got := wider(file, 2000); got != want {
			t.Errorf("2000 beside %q gives %d, want %d", file, got, want)
		}
	}
}
