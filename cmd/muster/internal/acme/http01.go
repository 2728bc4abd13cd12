package acme

import (
	"slices"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
)

// settleTime lets a new answer to challenges reach the gateways of every replica before the CA is asked to look. Another replica
// may be later to read the account or the host, and then has to plan.
const settleTime = pollInterval + 3*time.Second

// answer is a thumbprint by which a fleet answers the challenges for a host, or with "" for any.
type answer struct{ gateway, host, thumbprint string }

// answers returns how a fleet's gateways are to answer HTTP-01 challenges: for the names of its needs, so that those of other
// hosts reach their services. Only one CA can be answered for any host.
func (r *review) answers(g *gateway, n *needs) (answers []fleet.ChallengeAnswer) {
	forAnyHost, claims := lists.Find(g.resolvers, (*resolver).AnswersAnyHost), r.claims(n)
	for _, by := range g.resolvers {
		if by.UsesDNS() || r.accountOf(by) == nil {
			continue
		}
		given := fleet.ChallengeAnswer{Listeners: by.listeners, Thumbprint: thumbprintOf(r.accountOf(by))}
		if by.AnswersAnyHost() && by.scope == forAnyHost.scope {
			given.Hosts = []string{""}
		} else {
			for _, each := range n.all {
				if each.resolver == by {
					given.Hosts = append(given.Hosts, lists.Filter(each.names, func(name string) bool { return claims[name] == by.scope })...)
				}
			}
		}
		given.Hosts = lists.SortedSet(given.Hosts)
		for _, host := range given.Hosts {
			key := answer{g.name, host, given.Thumbprint}
			since, known := r.manager.answeredSince[key]
			if !known {
				since = r.now
			}
			r.answeredSince[key] = since
		}
		answers = append(answers, given)
	}
	return answers
}

// claims returns the CA that each name's challenges are answered for. Of two that have the name, it is the one whose turn to
// order comes first.
func (r *review) claims(n *needs) map[string]scope {
	turn := func(each *need) time.Time {
		switch {
		case each.record != nil && each.record.Failure.Count > 0:
			return each.record.Failure.retryAt(time.Time{})
		case each.record.isIssued():
			return each.record.renewAt()
		}
		return time.Time{}
	}
	byHTTP := lists.Filter(n.all, func(each *need) bool { return !each.resolver.UsesDNS() && !hasWildcard(each.names) })
	slices.SortStableFunc(byHTTP, func(a, b *need) int { return turn(a).Compare(turn(b)) })
	claims := map[string]scope{}
	for _, each := range slices.Backward(byHTTP) {
		for _, name := range each.names {
			claims[name] = each.resolver.scope
		}
	}
	return claims
}

func thumbprintOf(account *record) string {
	thumbprint, _ := (&acme.Account{PrivateKey: account.signer}).Thumbprint() // An order with such a key says what is wrong.
	return thumbprint
}

// isAnswered reports whether gateways have had the time to learn the answers to a need's challenges.
func (r *review) isAnswered(n *need) bool {
	thumbprint := thumbprintOf(r.accountOf(n.resolver))
	settled := func(host string) bool {
		since, found := r.answeredSince[answer{n.resolver.scope.Gateway, host, thumbprint}]
		return found && r.now.Sub(since) >= settleTime
	}
	return hasWildcard(n.names) || settled("") || lists.Every(n.names, settled)
}
