package logline

import (
	"io"
	"log/slog"

	"podherd/internal/escape"
)

// NewJSON is slog's JSON handler, with the invisible characters that it lets through escaped too.
func NewJSON(w io.Writer, level slog.Leveler) slog.Handler {
	return slog.NewJSONHandler(escapedJSON{w}, &slog.HandlerOptions{Level: level})
}

// escapedJSON needs a whole record in each write, as slog gives it.
type escapedJSON struct{ w io.Writer }

func (e escapedJSON) Write(record []byte) (int, error) {
	if _, err := io.WriteString(e.w, escape.JSON(string(record))); err != nil {
		return 0, err
	}
	return len(record), nil
}
