package admin

import (
	"context"

	"github.com/muster/muster/internal/explain"
)

const (
	routesPath  = "/api/v1/routes"
	explainPath = "/api/v1/explain"
)

// Routes asks for every route of every fleet.
func (c *Client) Routes(ctx context.Context) ([]explain.Route, error) {
	return get[[]explain.Route](ctx, c, routesPath, nil)
}

// Explain asks a question about a URL, a service or a call.
func (c *Client) Explain(ctx context.Context, question explain.Question) (*explain.Answer, error) {
	return get[*explain.Answer](ctx, c, explainPath, question.Query())
}
