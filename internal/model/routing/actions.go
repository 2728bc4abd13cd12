package routing

import (
	"cmp"
	"fmt"
	"strings"
)

// These are the kinds of step that need no HTTP filter, as Envoy's route or cluster carries them out.
func init() {
	// Flatten replaces this one. Until then it may stand for an access rule.
	registerAction[Use]("a middleware", Guard, nil)

	// Unfold turns these into answers and path edits, which muster explain describes in their place.
	registerAction[Refuse]("a refusal", Guard, nil)
	registerAction[Vacant]("a vacancy", Limit, nil)
	registerAction[Respond]("a fixed answer", Edit, nil)
	registerAction[Redirect]("a redirect", Edit, nil)
	registerAction[RedirectScheme]("a redirect to another scheme", Edit, nil)
	registerAction[StripPrefix]("a prefix to strip", Edit, nil)
	registerAction[StripRegex]("an expression to strip", Edit, nil)
	registerAction[AddPrefix]("a prefix to add", Edit, nil)
	registerAction[ReplacePath]("a new path", Edit, nil)
	registerAction[ReplaceRegex]("an expression to replace", Edit, nil)

	registerAction("a new host", Edit, func(s RewriteHost) string { return "rewrite the host to " + s.Host })
	registerAction("a limit on open requests", Tune, func(s LimitConcurrency) string {
		return fmt.Sprintf("keep at most %d open at once", s.Max)
	})
	registerAction("retries", Tune, func(s Retry) string { return fmt.Sprintf("make up to %d attempts", s.Attempts) })
	registerAction("a timeout", Tune, Timeout.describe)
	registerAction("a hash", Tune, func(s HashOn) string {
		return "choose the instance by a hash of " + cmp.Or(s.Header, s.Query, s.Cookie, "the client's IP")
	})
	Register(Kind[SetHeader]{
		Name: "a header to set", Stage: RouterStage, StageOf: SetHeader.stage, Role: Edit,
		Describe: func(s SetHeader) string {
			if len(s.Value) == 0 {
				return "remove " + s.subject()
			}
			return "set " + s.subject()
		},
	})
	Register(Kind[AddHeader]{
		Name: "a header to add", Stage: RouterStage, Role: Edit,
		StageOf:  func(s AddHeader) Stage { return SetHeader(s).stage() },
		Describe: func(s AddHeader) string { return "add to " + SetHeader(s).subject() },
	})
}

func registerAction[S Step](name string, role Role, describe func(S) string) {
	Register(Kind[S]{Name: name, Stage: RouterStage, Role: role, Describe: describe})
}

func (s SetHeader) stage() Stage {
	if s.OnResponse {
		return ResponseStage
	}
	return RouterStage
}

func (s SetHeader) subject() string {
	if s.OnResponse {
		return "the response's header " + s.Name
	}
	return "the header " + s.Name
}

func (s Timeout) describe() string {
	var bounds []string
	if s.Request != 0 {
		bounds = append(bounds, s.Request.String())
	}
	if s.Idle != 0 {
		bounds = append(bounds, s.Idle.String()+" of silence")
	}
	if s.Headers != 0 {
		bounds = append(bounds, s.Headers.String()+" with no answer")
	}
	if len(bounds) == 0 {
		return ""
	}
	return "give up after " + strings.Join(bounds, ", or ")
}
