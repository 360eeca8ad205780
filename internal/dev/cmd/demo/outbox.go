package main

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func (s *stage) stream() string { return s.name + ":events:Order" }

// showOutbox writes an order with its event, and waits for the event.
func (s *stage) showOutbox(ctx context.Context) error {
	fmt.Println("\nPlace order 1, and write its event to the outbox in the same transaction.")
	db := s.products.Database()
	session, err := db.Client().StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	if _, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
		if _, err := db.Collection("orders").InsertOne(ctx, bson.M{"_id": 1, "product": 7}); err != nil {
			return nil, err
		}
		payload := bson.D{{Key: "type", Value: "OrderPlaced"}, {Key: "product", Value: 7}}
		return db.Collection("outbox").InsertOne(ctx, bson.M{"aggregatetype": "Order", "aggregateid": 1, "payload": payload})
	}); err != nil {
		return err
	}
	var fields map[string]any
	took, err := s.await(ctx, func(ctx context.Context) error {
		records, err := s.redis.XRange(ctx, s.stream(), "-", "+").Result()
		if len(records) != 1 {
			return errors.Join(err, fmt.Errorf("the stream %s has %d records", s.stream(), len(records)))
		}
		fields = records[0].Values
		return nil
	})
	if err == nil {
		fmt.Printf("  stream  %s: key %s, value %s\n  seen after %s\n", s.stream(), fields["key"], fields["value"], took)
	}
	return err
}
