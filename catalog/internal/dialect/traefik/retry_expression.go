package traefik

import (
	"cmp"
	"errors"
	"go/ast"
	"go/constant"
	goparser "go/parser"
	"go/token"
	"net/http"
	"slices"
	"strconv"

	"github.com/muster/muster/internal/model/routing"
)

// An expression such as IsNetworkError() && Attempts() < 3 says when buffering sends a request again. Traefik reads it with Go's
// parser. It has few inputs, so it is turned into a retry step by trying them all.

const (
	longestRetryExpression = 160
	// mostBufferedAttempts is where Traefik stops, whatever the expression says.
	mostBufferedAttempts = 11
)

var (
	commonMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

	errRetryExpression = errors.New("it is not a short expression of IsNetworkError(), Attempts(), ResponseCode() and RequestMethod()")
)

// attempt is what an expression knows of a request that has been answered.
type attempt struct {
	number, status uint32
	method         string
}

// parseRetryExpression returns the step that retries what an expression does. It has one attempt if the expression never holds.
func parseRetryExpression(text string) (routing.Retry, error) {
	if len(text) > longestRetryExpression {
		return routing.Retry{}, errRetryExpression
	}
	tree, err := goparser.ParseExpr(text)
	if err != nil || (attempt{}).evaluate(tree).Kind() != constant.Bool {
		return routing.Retry{}, errRetryExpression
	}
	step := routing.Retry{Attempts: 1}
	for _, method := range commonMethods {
		own, isUniform := retriesOf(tree, method)
		if own.Attempts == 1 {
			continue
		}
		if !isUniform || step.Attempts > 1 && (own.Attempts != step.Attempts || !slices.Equal(own.Statuses, step.Statuses)) {
			return routing.Retry{}, errors.New("Envoy has one number of attempts for all statuses and methods") //nolint:staticcheck // It is a name.
		}
		step.Attempts, step.Statuses, step.Methods = own.Attempts, own.Statuses, append(step.Methods, method)
	}
	if len(step.Methods) == len(commonMethods) {
		step.Methods = nil
	}
	// Traefik answers 502 where a connection has failed.
	if slices.Contains(step.Statuses, http.StatusBadGateway) {
		step.On = []string{"reset"}
	}
	return step, nil
}

// retriesOf returns the errors that an expression retries for one method, and reports whether all get as many attempts.
func retriesOf(tree ast.Expr, method string) (step routing.Retry, isUniform bool) {
	step.Attempts, isUniform = 1, true
	// The result can change only at a status that the expression knows, and just after one.
	known := map[uint32]bool{http.StatusBadRequest: true, http.StatusBadGateway: true, http.StatusGatewayTimeout: true}
	for node := range ast.Preorder(tree) {
		if literal, isLiteral := node.(*ast.BasicLit); isLiteral {
			number, _ := strconv.ParseUint(literal.Value, 0, 16) // A text gives 0.
			known[uint32(number)] = true
		}
	}
	var last attempt
	for status := uint32(400); status < 600; status++ {
		if known[status] || known[status-1] {
			last = attempt{1, status, method}
			for last.number < mostBufferedAttempts && constant.BoolVal(last.evaluate(tree)) {
				last.number++
			}
		}
		if last.number > 1 {
			isUniform = isUniform && (step.Attempts == 1 || step.Attempts == last.number)
			step.Attempts, step.Statuses = last.number, append(step.Statuses, status)
		}
	}
	return step, isUniform
}

// evaluate returns the value of an expression. Its kind depends on the expression alone, and is unknown if that is wrong.
func (a attempt) evaluate(tree ast.Expr) constant.Value {
	switch node := tree.(type) {
	case *ast.ParenExpr:
		return a.evaluate(node.X)
	case *ast.BasicLit:
		if node.Kind == token.INT || node.Kind == token.STRING {
			return constant.MakeFromLiteral(node.Value, node.Kind, 0)
		}
	case *ast.CallExpr:
		if function, isName := node.Fun.(*ast.Ident); isName && len(node.Args) == 0 {
			return cmp.Or(a.call(function.Name), constant.MakeUnknown())
		}
	case *ast.BinaryExpr:
		left, right := a.evaluate(node.X), a.evaluate(node.Y)
		switch kind := left.Kind(); {
		case kind != right.Kind():
		case kind == constant.Bool && (node.Op == token.LAND || node.Op == token.LOR):
			return constant.BinaryOp(left, node.Op, right)
		case (kind == constant.Int || kind == constant.String) && node.Op.Precedence() == token.EQL.Precedence():
			return constant.MakeBool(constant.Compare(left, node.Op, right))
		}
	}
	return constant.MakeUnknown()
}

// call returns the result of a function, or nil if there is none of that name.
func (a attempt) call(function string) constant.Value {
	switch function {
	case "IsNetworkError":
		return constant.MakeBool(a.status == http.StatusBadGateway || a.status == http.StatusGatewayTimeout)
	case "Attempts":
		return constant.MakeInt64(int64(a.number))
	case "ResponseCode":
		return constant.MakeInt64(int64(a.status))
	case "RequestMethod":
		return constant.MakeString(a.method)
	}
	return nil
}
