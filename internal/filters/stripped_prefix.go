package filters

import (
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// prefixKey is where the route finds what an expression has stripped from the path.
const prefixKey = "stripped_prefix"

func init() {
	register(routing.Kind[routing.KeepPrefix]{
		Name: "a stripped prefix", Stage: routing.RouterStage, Role: routing.Edit,
		Regexes:  func(s routing.KeepPrefix) []string { return []string{s.Rewrite.Regex} },
		Describe: func(s routing.KeepPrefix) string { return "set the header " + s.Header },
		SetsHeaders: func(s routing.KeepPrefix) map[string]string {
			return map[string]string{strings.ToLower(s.Header): fromMetadata(prefixKey)}
		},
	}, func(r *route, steps []routing.KeepPrefix) {
		r.rewriteInto(prefixKey, routing.PathEdit{Rewrite: steps[0].Rewrite})
		r.trusted = append(r.trusted, steps[0].Header)
	})
}
