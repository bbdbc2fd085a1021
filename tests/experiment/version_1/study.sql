-- A dump of a study in format 1, with one scripted participant. Never regenerate it.
PRAGMA application_id = 1752654960;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE participants (
    id TEXT PRIMARY KEY,
    token_sha256 TEXT UNIQUE,  -- NULL: released for another browser
    texts INTEGER NOT NULL REFERENCES texts,  -- what they agreed to
    set_number INTEGER NOT NULL,
    target_key TEXT NOT NULL,
    distractor_key TEXT NOT NULL,
    code TEXT NOT NULL,
    consented_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    active_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    finished_at TEXT
);
INSERT INTO "participants" VALUES('scripted','bb282b6f0749ea459cf67f93a991262da98d8b1e80ddb7646b9d5e710af48e61',1,1,'l','s','HBAHJGAHZX','2027-01-02 14:50:15','2027-01-02 14:50:15',NULL);
CREATE TABLE stimuli (
    name TEXT PRIMARY KEY,
    label TEXT NOT NULL,
    is_target INTEGER NOT NULL,
    set_number INTEGER NOT NULL,  -- 0 is the practice
    sha256 TEXT NOT NULL
);
INSERT INTO "stimuli" VALUES('animal/animal0.png','animal',1,1,'109c43181c571f692874d599dac76a409d93fbd3d8e7a924b53eb7a2448ba9d7');
INSERT INTO "stimuli" VALUES('animal/animal1.png','animal',1,1,'768330cde48f2c6860de22bfb8ca49f056c7ee55f925097aee5f339f3280d558');
INSERT INTO "stimuli" VALUES('scene/scene0.png','scene',0,1,'de80e1479a1e83fdcdab53193139433e211b723970741b67b8c2b0c44722b214');
INSERT INTO "stimuli" VALUES('scene/scene1.png','scene',0,1,'29eae9f7ee7c9fd8503314de4ec95e4a8ced141369ea5c1ddd742d93c9f692d3');
CREATE TABLE study (id TEXT NOT NULL, task TEXT NOT NULL);
INSERT INTO "study" VALUES('6e2fd9ea8597e97b','{"fixation_ms":[1100,1600],"exposure_ms":50,"deadline_ms":[500],"shuffle_deadlines":true,"blocks":2,"keys":["s","l"],"shuffle_keys":true,"practice_exposure_ms":300,"practice_deadline_ms":2000,"feedback_ms":1000,"display_size":256}');
CREATE TABLE texts (
    id INTEGER PRIMARY KEY,
    consent TEXT NOT NULL,
    instructions TEXT NOT NULL,
    UNIQUE (consent, instructions)
);
INSERT INTO "texts" VALUES(1,'I consent.','Look.');
CREATE TABLE trials (
    participant TEXT NOT NULL REFERENCES participants,
    number INTEGER NOT NULL,
    block INTEGER NOT NULL,  -- 0 is the practice
    image TEXT NOT NULL REFERENCES stimuli,
    fixation_ms INTEGER NOT NULL,
    deadline_ms INTEGER NOT NULL,
    outcome TEXT,  -- answered, timeout or interrupted; NULL until the trial has run
    key TEXT,
    correct INTEGER,
    rt_ms REAL,
    exposure_ms REAL,
    frame_ms REAL,
    PRIMARY KEY (participant, number)
) WITHOUT ROWID;
INSERT INTO "trials" VALUES('scripted',1,1,'scene/scene0.png',1534,500,'answered','s',1,400.0,50.0,16.67);
INSERT INTO "trials" VALUES('scripted',2,1,'animal/animal1.png',1182,500,'timeout',NULL,NULL,NULL,50.0,16.67);
INSERT INTO "trials" VALUES('scripted',3,2,'animal/animal0.png',1599,500,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('scripted',4,2,'scene/scene1.png',1277,500,NULL,NULL,NULL,NULL,NULL,NULL);
COMMIT;
