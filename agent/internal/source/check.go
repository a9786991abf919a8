package source

import (
	"errors"
	"io"
)

// Check judges files and folders once.
func Check(paths []string, stdin io.Reader) ([]File, error) {
	return nil, errors.ErrUnsupported
}
