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
INSERT INTO "participants" VALUES('scripted','bb282b6f0749ea459cf67f93a991262da98d8b1e80ddb7646b9d5e710af48e61',1,1,'s','l','HRHZK399CU','2027-01-02 14:58:47','2027-01-02 14:58:47',NULL);
CREATE TABLE stimuli (
    name TEXT PRIMARY KEY,
    label TEXT NOT NULL,
    is_target INTEGER NOT NULL,
    set_number INTEGER NOT NULL,  -- 0 is the practice
    sha256 TEXT NOT NULL
);
INSERT INTO "stimuli" VALUES('animal/animal0.png','animal',1,1,'c68a89022b43c6c9506876390977c6525eb571c54cc6e973118fcd29c4cf17fb');
INSERT INTO "stimuli" VALUES('animal/animal1.png','animal',1,1,'d72e5b9571edf7117a8226119b0ccf94d11ba4658d0c680c1fa28188f7d93500');
INSERT INTO "stimuli" VALUES('scene/scene0.png','scene',0,1,'b8d2159d320b956b01bd0fe451a5c7d3c785a4d7a4e53a3ce03ef4eee13dd9eb');
INSERT INTO "stimuli" VALUES('scene/scene1.png','scene',0,1,'bbd8ab344496f2567fb427fd87a5d0724e8f3c1841596955bd798bdc783ecdf5');
CREATE TABLE study (
    id TEXT NOT NULL,
    task TEXT NOT NULL,  -- JSON
    folder TEXT  -- where the stimuli were last served from
);
INSERT INTO "study" VALUES('785393e1c3ff661e','{"fixation_ms":[1100,1600],"exposure_ms":50,"deadline_ms":[500],"shuffle_deadlines":true,"blocks":2,"keys":["s","l"],"shuffle_keys":true,"practice_exposure_ms":300,"practice_deadline_ms":2000,"feedback_ms":1000,"display_size":256}','/lab/stimuli');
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
INSERT INTO "trials" VALUES('scripted',1,1,'scene/scene1.png',1130,500,'answered','s',0,400.0,50.0,16.67);
INSERT INTO "trials" VALUES('scripted',2,1,'scene/scene0.png',1289,500,'timeout',NULL,NULL,NULL,50.0,16.67);
INSERT INTO "trials" VALUES('scripted',3,2,'animal/animal1.png',1272,500,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "trials" VALUES('scripted',4,2,'animal/animal0.png',1347,500,NULL,NULL,NULL,NULL,NULL,NULL);
COMMIT;
