// Uses the Qt example as a person would, and prints what it shows. Each argument is a step.

#include <QApplication>
#include <QCheckBox>
#include <QElapsedTimer>
#include <QLabel>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QSettings>
#include <iostream>

#include "window.hpp"

// Notes the longest time for which one event has held the main loop.
class TimedApplication : public QApplication {
public:
    using QApplication::QApplication;

    bool notify(QObject *receiver, QEvent *event) override {
        QElapsedTimer timer;
        timer.start();
        const bool is_handled = QApplication::notify(receiver, event);
        longest_ms = std::max(longest_ms, timer.nsecsElapsed() / 1e6);
        return is_handled;
    }

    double longest_ms = 0;
};

// Sleeps between events, so it goes on only if gpuhost wakes the loop.
static void wait_until(const std::function<bool()> &holds) {
    QCoreApplication::processEvents();
    while (!holds()) QCoreApplication::processEvents(QEventLoop::WaitForMoreEvents);
}

static int right_bands(const QImage &picture) {
    const gpuhost::Cancel never;
    int count = 0;
    for (int top = 0; top < PICTURE_HEIGHT; top += BAND_HEIGHT) {
        const Pixels expected = band_in_software(top, never);
        count += memcmp(picture.constScanLine(top), expected.data(), expected.size() * sizeof expected[0]) == 0;
    }
    return count;
}

static void take_step(Window &window, const QString &step) {
    auto label = [&](const char *name) { return window.findChild<QLabel *>(name); };
    auto render = window.findChild<QPushButton *>("render");
    if (step == "render" || step == "cancel") {
        render->click();
        if (step == "cancel") {
            wait_until([&] { return window.picture().pixel(0, 0) != 0xff202020; });
            window.findChild<QPushButton *>("cancel")->click();
        }
        wait_until([&] { return render->isEnabled(); });
        std::cout << label("status")->text().toStdString() << ' ' << right_bands(window.picture()) << " bands are right\n";
    } else if (step == "switch") {
        auto device = window.findChild<QCheckBox *>("device");
        const QString before = label("note")->text();
        device->click();
        wait_until([&] { return label("note")->text() != before; });
    } else if (step == "page") {
        for (auto note : window.findChildren<QLabel *>("note")) std::cout << "device: " << note->text().toStdString() << '\n';
        std::cout << "problems: " << label("problems")->text().toStdString() << '\n';
        std::cout << "log: " << window.findChild<QPlainTextEdit *>()->toPlainText().toStdString() << '\n';
    } else {
        window.grab().save(step);
    }
}

int main(int count, char **words) {
    TimedApplication application(count, words);
    QCoreApplication::setOrganizationName("gpuhost");
    QCoreApplication::setApplicationName("viewer");
    QSettings::setPath(QSettings::NativeFormat, QSettings::UserScope, "config");
    Window window;
    window.show();
    // Qt's own first paint loads its fonts.
    QCoreApplication::processEvents();
    application.longest_ms = 0;
    wait_until([&] { return !window.findChild<QLabel *>("problems")->text().startsWith("Checking"); });
    for (const QString &step : QCoreApplication::arguments().mid(1)) take_step(window, step);
    std::cout << "the main loop was held for at most " << application.longest_ms << " ms\n";
}
