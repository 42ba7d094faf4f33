-- An order locks one of six shelves for 10 to 30 ms. So the database, and no one replica's pool,
-- is what runs out: it serves about 300 orders a second, however many connections ask.
CREATE TABLE shelves (id int PRIMARY KEY, orders bigint NOT NULL DEFAULT 0);
INSERT INTO shelves (id) SELECT generate_series(0, 5);
CREATE SEQUENCE turn;

CREATE FUNCTION place_order() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  shelf int := nextval('turn') % 6;
BEGIN
  PERFORM pg_advisory_xact_lock(shelf);
  UPDATE shelves SET orders = orders + 1 WHERE id = shelf;
  PERFORM pg_sleep(0.01 + 0.02 * random());
END
$$;
