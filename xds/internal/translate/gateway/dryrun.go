package gateway

import "slices"

// markDryRun keeps the tables out of use for as long as any part is held on mere suspicion.
func (p *Plan) markDryRun() {
	if slices.ContainsFunc(p.Parts, func(part Part) bool { return part.Rollback.dryRun }) {
		for i := range p.Tables {
			p.Tables[i].DryRun = true
		}
	}
}

// portOnly keeps a route's listener open, and matches nothing.
func (r *resolvedRoute) portOnly() *resolvedRoute {
	opener := *r
	opener.rule = nil
	return &opener
}
