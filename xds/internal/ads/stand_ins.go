package ads

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/xds/internal/cache"
)

// This file keeps a terminating gateway to the services that its credential may be the sidecar of. The session is shown no view
// until the credential has been checked for each service in it. It then follows a view without those that were refused.

// A refused right is asked for again after retryRefused, or after retryPerRefusal for each if that is longer.
const (
	retryRefused    = 10 * time.Second
	retryPerRefusal = 200 * time.Millisecond
)

// authorizeStandIns checks the services that a view stands in for. It is called with st.authorizing held.
func (st *stream) authorizeStandIns(view *cache.View) error {
	refused, err := st.principal.AuthorizeStandIns(view.StandsInFor)
	if err != nil {
		return err
	}
	st.withSession(func(s *session) {
		s.authorization.standsInFor = lists.Filter(view.StandsInFor, func(sidecar auth.Proxy) bool { return !slices.Contains(refused, sidecar) })
		if len(refused) > 0 {
			s.follow(s.client.Without(slices.Concat(view.Withheld, refused)))
		}
	})
	return nil
}

// scheduleRetry has the refused services asked for again, if there are any and that is not due already. It is called with the lock held.
func (st *stream) scheduleRetry(s *session) {
	if withheld := s.cachedView().Withheld; len(withheld) > 0 && st.retry == nil {
		st.retry = time.AfterFunc(max(retryRefused, time.Duration(len(withheld))*retryPerRefusal), func() { st.retryRefused(withheld) })
	}
}

// retryRefused lets the services back into the view that the credential has become good for. No update waits for it.
func (st *stream) retryRefused(withheld []auth.Proxy) {
	granted := lists.Filter(withheld, st.principal.CanAuthorize)
	st.withSession(func(s *session) {
		if len(granted) > 0 {
			s.follow(s.client.Without(lists.Filter(s.cachedView().Withheld, func(sidecar auth.Proxy) bool { return !slices.Contains(granted, sidecar) })))
		}
		st.retry = nil
		st.scheduleRetry(s)
	})
	if len(granted) > 0 {
		st.notifier.wake()
	}
}

func withheldNames(view *cache.View) (names []string) {
	for _, sidecar := range view.Withheld {
		names = append(names, sidecar.Service.Name.String())
	}
	return names
}

// withheldReason says which services a gateway lacks for want of a right, if any.
func withheldReason(names []string) (reason, fix string) {
	const shown = 8
	if len(names) == 0 {
		return "", ""
	}
	if len(names) > shown {
		names = append(names[:shown:shown], fmt.Sprintf("%d more", len(names)-shown))
	}
	return "its credential may not write these services that are linked to it: " + strings.Join(names, ", "),
		"give its token service:write on each, or unlink them; until then it gets neither their keys nor their instances, and calls to them fail"
}
