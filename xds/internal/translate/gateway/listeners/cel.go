package listeners

import (
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	exprpb "google.golang.org/genproto/googleapis/api/expr/v1alpha1"
)

// RBAC takes a condition in CEL only as a tree, which these functions build.

var anything = []*rbacv3.Permission{{Rule: &rbacv3.Permission_Any{Any: true}}}

// admitIf returns the policy that admits the connections for which a condition holds.
func admitIf(condition *exprpb.Expr) *rbacv3.Policy {
	return &rbacv3.Policy{Permissions: anything, Principals: []*rbacv3.Principal{{Identifier: &rbacv3.Principal_Any{Any: true}}}, Condition: condition}
}

func celName(name string) *exprpb.Expr {
	return &exprpb.Expr{ExprKind: &exprpb.Expr_IdentExpr{IdentExpr: &exprpb.Expr_Ident{Name: name}}}
}

func celCall(function string, args ...*exprpb.Expr) *exprpb.Expr {
	return &exprpb.Expr{ExprKind: &exprpb.Expr_CallExpr{CallExpr: &exprpb.Expr_Call{Function: function, Args: args}}}
}

// celFilterState is filter_state[key].
func celFilterState(key string) *exprpb.Expr {
	text := &exprpb.Constant{ConstantKind: &exprpb.Constant_StringValue{StringValue: key}}
	return celCall("_[_]", celName("filter_state"), &exprpb.Expr{ExprKind: &exprpb.Expr_ConstExpr{ConstExpr: text}})
}
