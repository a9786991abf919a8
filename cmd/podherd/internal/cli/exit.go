package cli

import "errors"

// failure is an error that is printed as any other, and ends podherd with a code of its own.
type failure struct {
	error
	code int
}

// WithExitCode returns nil for nil.
func WithExitCode(code int, err error) error {
	if err == nil {
		return nil
	}
	return failure{err, code}
}

func exitCodeOf(err error) int {
	if f, ok := errors.AsType[failure](err); ok {
		return f.code
	}
	return 1
}
