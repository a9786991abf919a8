// Package lazy puts off work that a package's variables would do at the start of every podherd process.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp is [regexp.MustCompile], at the first call.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
