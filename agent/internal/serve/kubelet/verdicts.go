package kubelet

import (
	"context"
	"crypto/sha256"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
)

// maxVerdicts bounds each cache.
const maxVerdicts = 1024

var errTooManyReviews = apierrors.NewTooManyRequests("too many credentials are being checked; try again", 1)

// verdicts remembers the API server's answers to one kind of question. Refusals
// are kept apart, so that no number of them pushes out a yes. A failure is not kept.
type verdicts[T any] struct {
	yes, no *cache.LRUExpireCache
	yesTTL  time.Duration
	limit   *rate.Limiter
	asking  singleflight.Group
}

type verdict[T any] struct {
	value T
	yes   bool
}

func newVerdicts[T any](yesTTL time.Duration, limit *rate.Limiter) *verdicts[T] {
	return &verdicts[T]{yes: cache.NewLRUExpireCache(maxVerdicts), no: cache.NewLRUExpireCache(maxVerdicts), yesTTL: yesTTL, limit: limit}
}

// get asks only if it has no answer, and once for all who have the same question. ask must have a deadline of its own.
func (v *verdicts[T]) get(ctx context.Context, question [sha256.Size]byte, ask func(context.Context) (T, bool, error)) (value T, yes bool, err error) {
	found, err, _ := v.asking.Do(string(question[:]), func() (any, error) {
		for _, kept := range []*cache.LRUExpireCache{v.yes, v.no} {
			if found, ok := kept.Get(question); ok {
				return found, nil
			}
		}
		if !v.limit.Allow() {
			return nil, errTooManyReviews
		}
		value, yes, err := ask(context.WithoutCancel(ctx)) // others may be waiting for it
		if err != nil {
			return nil, err
		}
		answer := verdict[T]{value, yes}
		if yes {
			v.yes.Add(question, answer, v.yesTTL)
		} else {
			v.no.Add(question, answer, refusalTTL)
		}
		return answer, nil
	})
	answer, _ := found.(verdict[T])
	return answer.value, answer.yes, err
}
