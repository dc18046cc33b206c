package store

import (
	"context"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Querier is the pool or a transaction.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// QueryStructs returns rows whose columns are T's fields, in order.
func QueryStructs[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	rows, _ := q.Query(ctx, sql, args...) // The error is reported through rows.
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}

// QueryColumn returns rows of one column.
func QueryColumn[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	rows, _ := q.Query(ctx, sql, args...) // The error is reported through rows.
	return pgx.CollectRows(rows, pgx.RowTo[T])
}

// SanitizeText truncates untrusted s to maxBytes and removes the bytes that a text column rejects.
func SanitizeText(s string, maxBytes int) string {
	return strings.ToValidUTF8(strings.ReplaceAll(s[:min(len(s), maxBytes)], "\x00", ""), "")
}

// MaxNameBytes bounds names in columns. Names that Outseal generates are shorter.
const MaxNameBytes = 200

// Filter is a query's conditions, with their arguments.
type Filter struct {
	Conditions []string
	Args       []any
}

// AddCondition adds condition, in which each ? is a placeholder for the next of args.
func (f *Filter) AddCondition(condition string, args ...any) {
	for _, arg := range args {
		f.Args = append(f.Args, arg)
		condition = strings.Replace(condition, "?", "$"+strconv.Itoa(len(f.Args)), 1)
	}
	f.Conditions = append(f.Conditions, condition)
}

// BuildWhereClause returns the conjunction of the conditions.
func (f *Filter) BuildWhereClause() string {
	return strings.Join(append([]string{"true"}, f.Conditions...), " AND ")
}

// DatabaseErrorText replaces a database error in an HTTP response.
const DatabaseErrorText = "the hub cannot use its database"

var mailAddressPattern = regexp.MustCompile(`\S+@\S+`)

// RedactAddresses removes mail addresses from text that the hub stores, which erasure does not cover.
func RedactAddresses(text string) string {
	return mailAddressPattern.ReplaceAllString(text, "(an address)")
}
