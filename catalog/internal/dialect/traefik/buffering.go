package traefik

import (
	"errors"
	"fmt"
	"math"

	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/internal/model/routing"
)

// This file has the two middlewares that keep bodies in order to limit or resend them.

func buffering(o *option) []routing.Step {
	o.accept("memrequestbodybytes", "memresponsebodybytes")
	steps := limitBody(o.at("maxrequestbodybytes"))
	if limit := o.at("maxresponsebodybytes"); limit.integer() > 0 {
		if limit.integer() > routing.MaxBufferedBody {
			limit.warn(fmt.Errorf("a response with no Content-Length is kept in memory, and becomes a 500 past %d MiB", routing.MaxBufferedBody>>20),
				"let the service state the length of larger bodies")
		}
		steps = append(steps, routing.LimitResponse{Max: limit.integer()})
	}
	if expression := o.at("retryexpression"); expression.text() != "" {
		step, err := parseRetryExpression(expression.value)
		if err != nil {
			expression.warn(err, "correct it, or use the retry middleware; until then it is ignored")
		} else if step.Attempts > 1 {
			steps = append(steps, step)
		}
	}
	if steps == nil {
		o.warn(errors.New("the middleware is skipped: bodies are streamed"), "remove it, or set maxrequestbodybytes")
	}
	return steps
}

func limitBody(o *option) []routing.Step {
	most := o.integer()
	if most <= 0 {
		return nil
	}
	if most > routing.MaxBufferedBody {
		o.warn(traefikv1.ErrBufferedBody, traefikv1.BufferedBodyFix)
	}
	return []routing.Step{routing.LimitBody{Max: most}}
}

func retry(o *option) []routing.Step {
	step := routing.Retry{Attempts: natural[uint32](o.at("attempts"), math.MaxUint32), Pause: o.at("initialinterval").duration()}
	step.Statuses = statusList(o.at("status"))
	o.at("timeout").ignore("Envoy ends retries only by their number", "lower the attempts, and remove the tag")
	onlyStatuses := o.at("disableretryonnetworkerror")
	step.StatusesOnly = onlyStatuses.flag(false)
	anyMethod := o.at("retrynonidempotentmethod").flag(false)
	if len(step.Statuses) == 0 {
		if step.StatusesOnly {
			onlyStatuses.fail(errors.New("with no status, it leaves nothing to retry"), "set retry.status; until then the middleware's routes are refused")
		}
		// Traefik keeps a body, and so limits it, only in order to retry statuses.
		o.accept("maxrequestbodybytes")
		return []routing.Step{step}
	}
	step.IdempotentOnly = !anyMethod
	return append(limitBody(o.at("maxrequestbodybytes")), step)
}
