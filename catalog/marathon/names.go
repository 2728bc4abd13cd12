package marathon

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// flatten turns /shop/web into shop-web.
func flatten(appID string) string {
	return strings.ReplaceAll(strings.Trim(appID, "/"), "/", "-")
}

// owners maps each name that is taken to the subject that has it.
type owners map[string]string

// assign gives each draft the name that it wants, or else that name with a suffix of its own.
// The outcome depends on IDs alone, so that every replica and every restart agrees on it.
func (o owners) assign(drafts []*draft) {
	slices.SortStableFunc(drafts, func(a, b *draft) int {
		return cmp.Or(cmp.Compare(strings.Count(a.app.ID, "/"), strings.Count(b.app.ID, "/")), cmp.Compare(a.app.ID, b.app.ID))
	})
	var displaced []*draft
	for _, d := range drafts {
		if o[d.name] == "" {
			o[d.name] = d.subject
		} else {
			displaced = append(displaced, d)
		}
	}
	for _, d := range displaced {
		wanted, sum := d.name, sha256.Sum256([]byte(d.subject))
		for o[d.name] != "" {
			d.name += fmt.Sprintf("-%x", sum[:3])
		}
		o[d.name] = d.subject
		d.report(fmt.Sprintf("the name %s belongs to %s, so this service is named %s", wanted, o[wanted], d.name), "rename one of them")
	}
}
