// Package testself lets a test start its own binary, also where an emulator runs it.
package testself

import "os"

// Command returns the words that start this program.
// The kernel cannot start one for another processor, so make test-arm names the emulator in a variable.
func Command() []string {
	emulator := os.Getenv("PODHERD_TEST_EMULATOR")
	if program, err := os.Executable(); err == nil && emulator != "" {
		return []string{emulator, program}
	}
	return []string{"/proc/self/exe"}
}
